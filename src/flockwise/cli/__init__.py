"""The command line, which parses overrides, merges them into typed settings and calls the library."""
