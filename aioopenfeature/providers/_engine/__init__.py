"""The flag engine. It turns each flag into closures once, with its answers built beforehand."""
