"""Object recognition from single images or elemental images. docs/objects.md describes it."""
