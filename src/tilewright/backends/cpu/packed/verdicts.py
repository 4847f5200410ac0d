"""What a micro-kernel returns: whether its tile was paired, or else the guard's reason."""

UNASKED, PAIRED, NOISY, REPEATING, SCALED_TRANSPOSE = range(5)
# Objections to one panel. For a panel of B, the verdict is greater by IN_B.
OBJECTIONS = HUGE, EMPTY, TINY, UNEVEN, WHOLE = range(5, 10)
IN_B = len(OBJECTIONS)
COUNT = OBJECTIONS.stop + IN_B
