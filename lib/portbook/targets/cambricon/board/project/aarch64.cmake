# For an MLU220-SOM's own Arm cores. Put the vendor's Linaro GCC 6 first on PATH: a program from a
# newer compiler probably needs a newer glibc than the board has.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
