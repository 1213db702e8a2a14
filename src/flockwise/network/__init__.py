"""The communication network: the channel and its faults, inboxes and shift operators."""
