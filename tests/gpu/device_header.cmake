# The users of belay_device.cuh. That it compiles is tested also without a GPU.

belay_cuda_sources(gpu_support gpu/window_kernels.cu)

set(user ${CMAKE_CURRENT_LIST_DIR}/device_header_user.cu)
add_test(NAME api.device_header_nvcc
         COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++14 -Werror=all-warnings -arch=sm_80 -cubin
                 -I${PROJECT_SOURCE_DIR}/include -o device_header_user.cubin ${user})
set_tests_properties(api.device_header_nvcc PROPERTIES LABELS api)

if(TARGET CUDA::nvrtc)
  belay_test_program(api gpu/device_header_test.c gpu_support CUDA::nvrtc)
  set_tests_properties(api.device_header PROPERTIES RESOURCE_LOCK gpu
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
else()
  add_test(NAME api.device_header COMMAND sh -c "echo 'skipped: there is no NVRTC'; exit 77")
  set_tests_properties(api.device_header PROPERTIES SKIP_RETURN_CODE 77 LABELS api)
endif()
