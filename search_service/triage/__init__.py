"""Puts the surrogates between a lane's emitters and its queue."""
