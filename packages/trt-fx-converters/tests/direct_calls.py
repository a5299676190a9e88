"""Calls of the overloads that one OpInfo sample each does not reach, by the overloads that run."""

import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
_generator = torch.Generator().manual_seed(0)
ROWS, LINE, IMAGE, VOLUME, KERNEL = (
    torch.randn(shape, generator=_generator)
    for shape in ((4, 6), (2, 3, 7), (2, 3, 5, 7), (2, 3, 4, 5, 6), (3, 2, 2, 3))
)
IDS, WHOLE = torch.tensor([3, 0, 2, 2, 1]), torch.tensor([-77, -1, 0, 5, 1 << 40])
PLACES = torch.tensor([[5, 0], [1, 2], [3, 4]])
SCALES, ZEROS = torch.tensor([0.01, 0.02, 0.5]), torch.zeros(3, dtype=torch.int32)
AFFINE, MOMENTS = (SCALES + 1, -SCALES), (SCALES * 3, SCALES + 0.5)
BYTES = (-128, 127, torch.int8)


def _written(x):
    x = x.clone()
    x[1].copy_(x[0])
    return x


CALLS = {
    "_adaptive_avg_pool2d": (lambda x: aten._adaptive_avg_pool2d(x, [3, 4]), IMAGE),
    "_adaptive_avg_pool3d": (lambda x: aten._adaptive_avg_pool3d(x, [2, 3, 8]), VOLUME),
    "_cdist_forward": (lambda x: aten._cdist_forward(x, x[1:] + 1, 3.0, None), ROWS),
    "_pdist_forward": (lambda x: aten._pdist_forward(x, 1.5), ROWS),
    "_embedding_bag": (
        lambda x, ids: [aten._embedding_bag(x, ids, IDS[[1, 2, 2]], False, m)[0] for m in range(3)],
        ROWS,
        IDS,
    ),
    "embedding": (aten.embedding, ROWS, IDS),
    "_local_scalar_dense": (lambda x: x * aten._local_scalar_dense(x.max()), ROWS),
    "_native_batch_norm_legit": (
        lambda x: aten._native_batch_norm_legit(x, *AFFINE, *MOMENTS, False, 0.1, 1e-3)[0],
        IMAGE,
    ),
    "_native_batch_norm_legit.no_stats": (
        lambda x: aten._native_batch_norm_legit.no_stats(x, *AFFINE, True, 0.1, 1e-3),
        IMAGE,
    ),
    "_native_batch_norm_legit_no_training": (
        lambda x: aten._native_batch_norm_legit_no_training(x, *AFFINE, *MOMENTS, 0.1, 1e-3)[0],
        IMAGE,
    ),
    "_native_batch_norm_legit_functional": (
        lambda x: aten._native_batch_norm_legit_functional(x, *AFFINE, *MOMENTS, False, 0, 1e-3)[0],
        IMAGE,
    ),
    "instance_norm": (lambda x: F.instance_norm(x, None, None, *AFFINE), IMAGE),
    "_softmax alias": (lambda x: aten._softmax(aten.alias(x), 0, False), ROWS),
    "any any.dims": (lambda x: (aten.any(x > 9), aten.any.dims(x > 1, [0, 2], True)), LINE),
    "arange arange.start arange.start_step full zeros ones scalar_tensor iota sym_size.int": (
        lambda x: (
            torch.arange(n := x.shape[0]),
            torch.arange(1, n),
            torch.arange(2 * n, 1, -3),
            torch.full([n, 2], 1.5) + torch.zeros(n, 1) + torch.ones(n, 2) * torch.scalar_tensor(n),
            torch.ops.prims.iota(
                n, start=2, step=3, dtype=torch.int64, device=x.device, requires_grad=False
            ),
        ),
        ROWS,
    ),
    "bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar": (
        lambda x: (aten.bitwise_and(x, -6), aten.bitwise_or(x, 9), aten.bitwise_xor(x, -3)),
        WHOLE,
    ),
    "col2im": (lambda x: F.fold(x, (4, 3), (2, 2), padding=(0, 0)), ROWS),
    "convolution": (
        lambda x, w: aten.convolution(x, w, SCALES[:2], [2, 1], [1, 0], [1, 2], True, [1, 0], 1),
        IMAGE,
        KERNEL,
    ),
    "copy": (_written, ROWS),
    "div.Scalar_mode fmod.Scalar pow.Scalar": (
        lambda x: (
            aten.div.Scalar_mode(x, 0.3, rounding_mode="floor"),
            x.fmod(0.3),
            aten.pow(3, x),
        ),
        ROWS,
    ),
    "native_dropout": (lambda x: aten.native_dropout(x, 0.5, False), ROWS),
    "prod var.dim": (lambda x: (x.prod(), aten.var.dim(x, [1], False, True)), ROWS),
    "reflection_pad1d reflection_pad2d reflection_pad3d": (
        lambda x: (
            aten.reflection_pad1d(x[0, 0], [2, -1]),
            aten.reflection_pad2d(x[0], [2, 1, 0, 3]),
            aten.reflection_pad3d(x, [2, 1, 0, 3, 1, 1]),
        ),
        VOLUME,
    ),
    "replication_pad1d replication_pad2d replication_pad3d": (
        lambda x: (
            aten.replication_pad1d(x[0, 0], [2, -1]),
            aten.replication_pad2d(x[0], [2, 1, 0, 9]),
            aten.replication_pad3d(x, [2, 1, -1, 3, 1, 1]),
        ),
        VOLUME,
    ),
    "scatter.src scatter.value": (
        lambda x, index: (x.scatter(1, index, -x), x.scatter(1, index, 7.0)),
        ROWS,
        PLACES,
    ),
    "narrow sort.stable": (lambda x: x.narrow(1, -5, 4).round().sort(dim=1, stable=True), ROWS),
    "cond": (lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)), ROWS),
    "quantize_per_tensor dequantize_per_tensor": (
        lambda x: [
            quantized.dequantize_per_tensor(quantized.quantize_per_tensor(x, *how), *how)
            for how in ((0.01, 0, *BYTES), (0.02, 30, 0, 255, torch.uint8))
        ],
        IMAGE,
    ),
    "quantize_per_channel dequantize_per_channel": (
        lambda x: quantized.dequantize_per_channel(
            quantized.quantize_per_channel(x, SCALES, ZEROS, 1, *BYTES), SCALES, ZEROS, 1, *BYTES
        ),
        IMAGE,
    ),
    "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine": (
        lambda x: (
            torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -8, 7),
            torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS + 3, 1, 0, 255),
        ),
        IMAGE,
    ),
    "_grouped_mm": (
        torch._grouped_mm,
        torch.arange(40.0).view(5, 8).remainder(3).bfloat16(),
        torch.arange(192.0).view(3, 8, 8).remainder(5).bfloat16(),
        torch.tensor([2, 2, 5], dtype=torch.int32),
    ),
}

# torch.export writes these as other operators, so they are checked by their result alone.
REWRITTEN = {
    "atan2.out": lambda x: aten.atan2.out(x, -x.flip(0), out=torch.empty_like(x)),
    "resize_": lambda x: x.clone().resize_(3, 5),
}

# The arguments after the tensor.
SIZE_QUERIES = {
    "sym_is_contiguous": (),
    "sym_numel": (),
    "sym_storage_offset": (),
    "sym_stride.int": (0,),
}

# The mean and the standard deviation of what each draws.
RANDOM = {
    "rand": (lambda x: torch.rand(x.shape), 0.5, 12**-0.5),
    "rand_like": (torch.rand_like, 0.5, 12**-0.5),
    "randn": (lambda x: torch.randn(x.shape), 0, 1),
    "randn_like": (torch.randn_like, 0, 1),
    "randperm": (lambda x: torch.randperm(len(x)) + x, 1500, 866),
}
