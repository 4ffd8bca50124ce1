"""The binding to libepochd: its declarations for ctypes, the way to call it, and its tensors."""
