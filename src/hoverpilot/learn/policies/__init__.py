"""The torch modules of a policy (an encoder and an actor) and of its critic."""
