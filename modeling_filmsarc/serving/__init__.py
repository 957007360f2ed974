"""The page on which people try a model, and the service that programs call."""
