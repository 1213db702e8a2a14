# A stack of any PyG layer that can run on one agent's inbox.
name: conv
