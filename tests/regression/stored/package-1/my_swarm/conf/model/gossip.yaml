name: gossip
floats: 8
