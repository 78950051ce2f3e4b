# find_package(rangereplay) gives the target rangereplay::rangereplay.
if(NOT TARGET rangereplay::rangereplay)
  get_filename_component(_rangereplay_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(rangereplay::rangereplay SHARED IMPORTED)
  set_target_properties(rangereplay::rangereplay PROPERTIES
    IMPORTED_LOCATION "${_rangereplay_prefix}/lib/librangereplay.so"
    IMPORTED_SONAME "librangereplay.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_rangereplay_prefix}/include")
  unset(_rangereplay_prefix)
endif()
