"""Where an element lives in tensor memory."""

LANES, COLUMNS = 128, 512
