"""Everything that touches submitted code: the judge, its runners, their sandbox and the executors."""
