"""The C++ project that runs the float trace."""
