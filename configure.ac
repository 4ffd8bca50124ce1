AC_PREREQ([2.69])
AC_INIT([epochd], [0.2.0])
AC_CONFIG_SRCDIR([daemon/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability -Wno-extra-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
LT_INIT([disable-static])

# EPOCHD_FEATURE(name, help, default)
AC_DEFUN([EPOCHD_FEATURE],
  [AC_ARG_ENABLE([$1], [AS_HELP_STRING([--enable-$1], [$2])], [], [enable_$1=$3])])
EPOCHD_FEATURE([werror], [treat warnings as errors], [no])
EPOCHD_FEATURE([sanitizers], [build with AddressSanitizer and UBSan], [no])
AC_ARG_ENABLE([man], [AS_HELP_STRING([--disable-man], [leave out the man pages])])
AM_CONDITIONAL([MAN], [test "$enable_man" != no])

AC_ARG_WITH([systemdsystemunitdir],
  [AS_HELP_STRING([--with-systemdsystemunitdir=DIR],
    [for the system's units @<:@PREFIX/lib/systemd/system@:>@])],
  [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemunitdir], [$with_systemdsystemunitdir])
AC_SUBST([userunitdir], ['${prefix}/lib/systemd/user'])
AC_SUBST([sysusersdir], ['${prefix}/lib/sysusers.d'])

# EPOCHD_LACKS(what, Debian package)
# One error names them all, after the last check.
AC_DEFUN([EPOCHD_LACKS], [lacking="$lacking, $1" lacking_packages="$lacking_packages $2"])

# EPOCHD_GENERATOR(variable, program, Debian package, command that tries it, whether it is needed)
AC_DEFUN([EPOCHD_GENERATOR],
  [AC_PATH_PROG([$1], [$2], [$2])
   AS_IF([$5 && ! ($4) >&AS_MESSAGE_LOG_FD 2>&1], [EPOCHD_LACKS([a working $2], [$3])])])

# EPOCHD_LIBRARIES(prefix of the variables, [[pkg-config module, Debian package], ...])
AC_DEFUN([EPOCHD_LIBRARIES],
  [PKG_CHECK_MODULES([$1], m4_map_sep([m4_car], [ ], [$2]), [], [m4_map([EPOCHD_MODULE], [$2])])])
AC_DEFUN([EPOCHD_MODULE], [PKG_CHECK_EXISTS([$1], [], [EPOCHD_LACKS([$1], [$2])])
])

AS_IF([${MAKE-make} --version 2>/dev/null | grep -q GNU], [], [EPOCHD_LACKS([GNU make], [make])])
PKG_PROG_PKG_CONFIG([], [:])
AS_IF([test -z "$PKG_CONFIG"], [EPOCHD_LACKS([pkg-config], [pkg-config])])

# A tarball has what the generators make. That serves for as long as their inputs are unchanged.
AC_MSG_CHECKING([whether the generated files come with the source])
AS_IF([(cd "$srcdir" && sha256sum --check --status generated/inputs.sha256) 2>/dev/null],
  [generates=false; AC_MSG_RESULT([yes])], [generates=true; AC_MSG_RESULT([no])])
AM_CONDITIONAL([GENERATES], [$generates])
EPOCHD_GENERATOR([PROTOC], [protoc], [protobuf-compiler], [$PROTOC --version], [$generates])
try_plugin() {
  mkdir -p conftest.out && env -u PYTHONPATH "$PROTOC" --plugin="protoc-gen-tried=$1" \
    -I"$srcdir" --tried_out=conftest.out "$srcdir/proto/common.proto"
}
EPOCHD_GENERATOR([PROTOC_C], [protoc-gen-c], [protobuf-c-compiler], [try_plugin "$PROTOC_C"],
  [$generates])
EPOCHD_GENERATOR([PROTOC_NANOPB], [protoc-gen-nanopb], [nanopb], [try_plugin "$PROTOC_NANOPB"],
  [$generates])
EPOCHD_GENERATOR([LOWDOWN], [lowdown], [lowdown], [$LOWDOWN -Tman --out-no-smarty </dev/null],
  [$generates && test "$enable_man" != no])
AC_ARG_VAR([PYTHON], [a Python with pytest, pytest-xdist, NumPy and protobuf, for the tests])
AC_PATH_PROG([PYTHON], [python3], [python3])

EPOCHD_LIBRARIES([COMMON], [[[jansson >= 2.11], [libjansson-dev]],
  [[libssl >= 3.0 libcrypto], [libssl-dev]], [[libutf8proc >= 2.2], [libutf8proc-dev]]])
EPOCHD_LIBRARIES([CORE], [[[libprotobuf-c >= 1.3], [libprotobuf-c-dev]],
  [[libxxhash >= 0.8], [libxxhash-dev]]])
# If it is missing, the line above has said so.
PKG_CHECK_MODULES([CLIENT], [libxxhash >= 0.8], [], [:])
EPOCHD_LIBRARIES([DAEMON], [[[libacl], [libacl1-dev]], [[expat], [libexpat1-dev]],
  [[zlib], [zlib1g-dev]], [[libuv >= 1.40], [libuv1-dev]], [[sqlite3 >= 3.20], [libsqlite3-dev]],
  [[inih >= 48], [libinih-dev]], [[libsystemd], [libsystemd-dev]],
  [[libcurl >= 7.86], [libcurl4-openssl-dev]], [[libmicrohttpd >= 0.9.71], [libmicrohttpd-dev]]])
# For epochctl. If it is missing, the line above has said so.
PKG_CHECK_MODULES([HTTP], [libmicrohttpd >= 0.9.71], [], [:])
AC_CHECK_HEADER([uthash.h], [], [EPOCHD_LACKS([uthash.h], [uthash-dev])])
AC_ARG_VAR([LIBEPOCHD_LDFLAGS], [linker flags for the shared library alone, put before LDFLAGS])
# Looked up when the tests are linked, so that it can be installed after the rest is built.
AC_SUBST([CHECK_LIBS], ['`$(PKG_CONFIG) --libs check`'])
AM_CONDITIONAL([SANITIZERS], [test "$enable_sanitizers" = yes])

# nanopb has no pkg-config file. From 0.4.8 on its headers are in nanopb/, though what it generates
# includes them without that.
AC_PROG_CPP
nanopb_directory=`echo '#include <nanopb/pb.h>' | $CPP $CPPFLAGS - 2>/dev/null |
  sed -n 's|^# 1 "\(.*\)/pb\.h".*|\1|p' | sed 1q`
AC_SUBST([NANOPB_CFLAGS], [${nanopb_directory:+"-isystem $nanopb_directory"}])
AC_SUBST([NANOPB_LIBS], [-lprotobuf-nanopb])
AC_CHECK_HEADER([${nanopb_directory:+nanopb/}pb_decode.h],
  [AC_CHECK_LIB([protobuf-nanopb], [pb_decode], [has_nanopb=yes])])
AS_IF([test "$has_nanopb" != yes], [EPOCHD_LACKS([nanopb's library], [libnanopb-dev])])

AS_IF([test -n "$lacking"], [AC_MSG_ERROR([the build lacks ${lacking@%:@, }.
On Debian: apt install$lacking_packages])])

# Before 2.34, glibc has it in a library of its own.
AC_SEARCH_LIBS([dlopen], [dl])
AC_CHECK_LIB([xxhash], [XXH3_128bits_update_dispatch], [AC_CHECK_HEADERS([xxh_x86dispatch.h])])

EPOCHD_CFLAGS="-std=c11 -pthread"
for flag in -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla -Wstrict-prototypes \
    -Wmissing-prototypes -Wimplicit-fallthrough -Wlogical-op -Wduplicated-cond \
    -Wno-missing-field-initializers -fstack-protector-strong; do
  AC_MSG_CHECKING([whether $CC accepts $flag])
  saved_CFLAGS=$CFLAGS
  CFLAGS="$CFLAGS -Werror $flag"
  AC_COMPILE_IFELSE([AC_LANG_SOURCE([int probe;])], [accepted=yes], [accepted=no])
  CFLAGS=$saved_CFLAGS
  AC_MSG_RESULT([$accepted])
  AS_IF([test $accepted = yes], [EPOCHD_CFLAGS="$EPOCHD_CFLAGS $flag"])
done
AS_IF([test "$enable_werror" = yes], [EPOCHD_CFLAGS="$EPOCHD_CFLAGS -Werror"])
AS_IF([test "$enable_sanitizers" = yes],
  [SANITIZER_CFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([EPOCHD_CFLAGS])
AC_SUBST([SANITIZER_CFLAGS])

AC_CONFIG_FILES([Makefile client/lib/epochd.pc])
AC_OUTPUT
