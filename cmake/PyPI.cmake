# Unpacks a pinned file from the package index into `folder`, unless that was done before. pip gets
# it from whichever index serves the rest of the build. Further arguments go to `pip download`.
# Without pip, or if that fails, `folder` is not made.
function(voxlace_unpack_from_pypi folder requirement sha256)
  if(EXISTS ${folder})
    return()
  endif()
  message(STATUS "Downloading ${requirement} with pip")
  set(download ${folder}-download)
  file(WRITE ${download}/requirements.txt "${requirement} --hash=sha256:${sha256}\n")
  execute_process(COMMAND pip3 download --quiet --disable-pip-version-check --no-deps
                          --requirement requirements.txt --dest archive ${ARGN}
                  WORKING_DIRECTORY ${download} RESULT_VARIABLE status)
  if(status EQUAL 0)
    file(GLOB archive ${download}/archive/*)
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${download}/files)
    file(RENAME ${download}/files ${folder})
  endif()
  file(REMOVE_RECURSE ${download})
endfunction()
