"""The networks that generative methods run on."""
