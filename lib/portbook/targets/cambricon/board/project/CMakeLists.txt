cmake_minimum_required(VERSION 3.5...3.25)
project(run_model CXX)

set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# -DNEUWARE_HOME=... wins over the environment, and that over the SDK's usual place.
if(NOT NEUWARE_HOME)
  set(NEUWARE_HOME "$ENV{NEUWARE_HOME}")
endif()
if(NOT NEUWARE_HOME)
  set(NEUWARE_HOME /usr/local/neuware)
endif()
set(CNRT_FOLDER "${NEUWARE_HOME}/lib64")
if(NOT EXISTS "${NEUWARE_HOME}/include/cnrt.h" OR NOT EXISTS "${CNRT_FOLDER}/libcnrt.so")
  message(FATAL_ERROR
    "[board-no-sdk] ${NEUWARE_HOME} lacks include/cnrt.h or lib64/libcnrt.so.\n"
    "Fix: Set NEUWARE_HOME to the Neuware folder; for an MLU220-SOM, to neuware/pc of the edge "
    "toolkit.")
endif()

# What an application links with.
add_library(board STATIC
  src/answer.cpp
  src/boxes.cpp
  src/cnrt_errors.cpp
  src/model_checks.cpp
  src/model_config.cpp
  src/offline_model.cpp
  src/own_decode.cpp
  src/preprocess.cpp
  src/resize.cpp
  src/scores.cpp
  src/tensor.cpp)
target_include_directories(board PUBLIC src)
target_include_directories(board SYSTEM PUBLIC "${NEUWARE_HOME}/include")
# With fused multiply-adds, an Arm core would round the resize's weights otherwise than Pillow.
target_compile_options(board PRIVATE -Wall -Wextra -ffp-contract=off)
# A cross-linker looks for libcnrt's own dependencies only along -rpath-link.
target_link_libraries(board PUBLIC
  "${CNRT_FOLDER}/libcnrt.so" pthread "-Wl,-rpath-link,\"${CNRT_FOLDER}\"")

add_executable(run_model
  app/bench.cpp
  app/check.cpp
  app/check_decoding.cpp
  app/files.cpp
  app/main.cpp
  app/photos.cpp
  app/run.cpp
  app/vectors.cpp)
target_compile_options(run_model PRIVATE -Wall -Wextra)
target_link_libraries(run_model PRIVATE board)
