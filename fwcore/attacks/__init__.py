"""The attacks: one shared loop, and a small file per method."""
