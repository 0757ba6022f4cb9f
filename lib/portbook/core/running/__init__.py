"""Run a user's model safely: on copies, with seeds, on another device, and knowing its lines."""
