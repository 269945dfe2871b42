"""Coupled forward-backward SDEs, by the deep BSDE algorithms of Ji, Peng, Peng and Zhang."""
