"""From the fields h = Wx to the loss, and back."""
