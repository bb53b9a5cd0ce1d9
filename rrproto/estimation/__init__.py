"""From randomized reports to figures and intervals. No privacy claim rests on this."""
