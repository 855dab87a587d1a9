"""``train``: online SGD on a network."""
