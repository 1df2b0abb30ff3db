add_executable(example_overlap overlap.c)
target_link_libraries(example_overlap PRIVATE belay::belay)

add_executable(example_failure failure.c)
target_link_libraries(example_failure PRIVATE belay::belay)

add_executable(example_ring ring.c)
target_link_libraries(example_ring PRIVATE belay::belay)

add_executable(example_put_alltoall put_alltoall.c)
target_link_libraries(example_put_alltoall PRIVATE belay::belay)

add_executable(example_train train.c train_model.c)
target_link_libraries(example_train PRIVATE belay::belay m)

if(BELAY_HAS_CUDA)
  add_executable(example_tiles)
  belay_cuda_sources(example_tiles tiles.cu)
  target_link_libraries(example_tiles PRIVATE belay::belay)

  add_executable(example_stream stream.c)
  target_link_libraries(example_stream PRIVATE belay::belay CUDA::cudart_static)
endif()
