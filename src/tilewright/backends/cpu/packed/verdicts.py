"""What a micro-kernel returns: whether its tile was paired, or else the guard's reason."""

UNASKED, PAIRED, NOISY, REPEATING = range(4)
# Objections to one panel. For a panel of B, the verdict is greater by IN_B.
OBJECTIONS = HUGE, EMPTY, TINY, UNEVEN, WHOLE = range(4, 9)
IN_B = len(OBJECTIONS)
COUNT = OBJECTIONS.stop + IN_B
