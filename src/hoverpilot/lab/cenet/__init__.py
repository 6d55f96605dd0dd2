"""CENet: a policy encoder that estimates air-relative velocity and a latent from recent frames."""

TOOLS = {"cenet": "hoverpilot.lab.cenet.plugin:CenetPlugin"}
COMMANDS = {"probe-latent": ("lab.cenet.commands", "Check a CENet latent for posterior collapse.")}
