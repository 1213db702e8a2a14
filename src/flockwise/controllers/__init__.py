"""Classical and learned controllers, which all implement `Controller`."""
