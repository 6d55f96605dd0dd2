"""PicaSim's socket controller: a codec without I/O, a client, and a plant of one aircraft."""
