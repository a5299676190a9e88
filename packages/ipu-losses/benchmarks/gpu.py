"""The Triton kernels, forward and backward in bfloat16, beside torch and Liger.

Without a GPU it measures nothing. Liger is compared where it is installed.
"""

import importlib.util

import torch
import torch.nn.functional as F
from _measuring import LAM, SMOOTHING, recipe, step

from devtools.bench import Suite
from pentad.ipu_losses import Mixed, cross_entropy, kernel_backend, linear_cross_entropy

CALLS = 10


def compare(suite, name, leaves, ours, peers, device):
    """Each loss is a function of no arguments."""
    saved = [leaf.detach().clone() for leaf in leaves]

    def from_the_start(loss):
        """Liger writes the gradient over its logits. That changes no timing, but every answer."""
        for leaf, values in zip(leaves, saved):
            leaf.data.copy_(values)
        return [each.float().clone() for each in step(loss, *leaves)()]

    def timed(loss):
        once = step(loss, *leaves)

        def run():
            for _ in range(CALLS):
                once()
            torch.get_device_module(device).synchronize()

        return run

    for peer, theirs in peers.items():

        def check(theirs=theirs):
            pairs = zip(from_the_start(ours), from_the_start(theirs))
            return all((a - b).norm() < 0.03 * b.norm() for a, b in pairs)

        note = f"The times are of {CALLS} calls. torch's sides widen the logits to float32 first."
        sides = timed(ours), timed(theirs)
        suite.compare(name, *sides, peer=peer, check=check, rounds=7, calls=1, note=note)


def logits_given(suite, rows, classes, liger, device="cuda"):
    x = torch.randn(rows, classes, device=device, dtype=torch.bfloat16, requires_grad=True)
    labels = torch.randint(classes, (rows, 2), device=device)
    first, second = labels.T.contiguous()
    mixed = Mixed(labels, torch.tensor([LAM, 1 - LAM], device=device).repeat(rows, 1))

    def mixed_recipe():
        return recipe(x.float(), first, second)

    def plain():
        return F.cross_entropy(x.float(), first)

    def ours():
        return cross_entropy(x, mixed, label_smoothing=SMOOTHING)

    torch.compiler.reset()
    compiled = torch.compile(mixed_recipe, dynamic=False)
    peers = {"the recipe": mixed_recipe, "the recipe, compiled": compiled}
    compare(suite, f"two labels with smoothing, {rows} x {classes}", [x], ours, peers, device)

    peers = {"F.cross_entropy": plain, "the same, compiled": torch.compile(plain, dynamic=False)}
    if liger:
        loss = liger.LigerCrossEntropyLoss()
        peers["Liger"] = lambda: loss(x, first)
    name = f"index targets, {rows} x {classes}"
    compare(suite, name, [x], lambda: cross_entropy(x, first), peers, device)


def linear_layer(suite, rows, width, classes, liger, device="cuda"):
    sizes = ((rows, 1), (classes, width**-0.5))
    leaves = [
        (torch.randn(n, width, device=device) * s).bfloat16().requires_grad_() for n, s in sizes
    ]
    (hidden, matrix), labels = leaves, torch.randint(classes, (rows,), device=device)

    def plain():
        return F.cross_entropy(F.linear(hidden, matrix).float(), labels)

    torch.compiler.reset()
    peers = {"F.linear, F.cross_entropy": plain, "the same, compiled": torch.compile(plain)}
    if liger:
        peers["Liger"] = lambda: liger.LigerFusedLinearCrossEntropyLoss()(matrix, hidden, labels)
    name = f"linear layer, {rows} x {width} x {classes}"
    compare(suite, name, leaves, lambda: linear_cross_entropy(*leaves, labels), peers, device)


def main():
    if not torch.cuda.is_available():
        print("Nothing was timed: this needs an NVIDIA GPU and a CUDA build of torch.")
        return
    importlib.import_module("triton")
    assert kernel_backend("cuda", torch.bfloat16) == "triton"
    liger = importlib.util.find_spec("liger_kernel") and importlib.import_module(
        "liger_kernel.transformers"
    )
    if not liger:
        print("Liger is not installed, so it is left out.")
    torch.manual_seed(0)
    with Suite(["torch", "triton", *["liger-kernel"] * bool(liger)]) as suite:
        for rows, classes in ((1024, 1000), (4096, 32000), (4096, 128256)):
            logits_given(suite, rows, classes, liger)
        linear_layer(suite, 8192, 2048, 128256, liger)


if __name__ == "__main__":
    main()
