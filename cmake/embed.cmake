# cmake -DNAME=symbol -DINPUT=file -DOUTPUT=file.c -P embed.cmake
#
# Defines an array of the file's bytes and a zero. C promises only 4095 characters in a string.
file(READ ${INPUT} bytes HEX)
string(REGEX REPLACE "(................................)" "\\1\n" bytes "${bytes}")
string(REGEX REPLACE "([0-9a-f][0-9a-f])" "'\\\\x\\1'," bytes "${bytes}")
file(WRITE ${OUTPUT} "#include \"attention/gpu/texts.h\"\nconst char ${NAME}[] = {\n${bytes}0};\n")
