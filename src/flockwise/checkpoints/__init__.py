"""The checkpoint and trajectory file formats, their migrations, and fingerprints."""
