"""The process in which a kernel runs. It sees inputs and never answers, and the judge trusts nothing it says."""
