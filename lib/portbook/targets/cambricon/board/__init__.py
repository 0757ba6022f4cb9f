"""offline/board/: the C++ program that runs an offline model, and measuring with it."""
