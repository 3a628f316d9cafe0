"""The JsonLogic compiler, and the dialects that other engines speak."""
