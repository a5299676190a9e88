"""Gets a sharded model's weights out whole."""

from ._full_state import full_state_dict, guard_save_pretrained, save_pretrained

__all__ = ["full_state_dict", "guard_save_pretrained", "save_pretrained"]
