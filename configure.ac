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

AC_ARG_WITH([systemdsystemunitdir],
  [AS_HELP_STRING([--with-systemdsystemunitdir=DIR],
    [for the system's units @<:@PREFIX/lib/systemd/system@:>@])],
  [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemunitdir], [$with_systemdsystemunitdir])
AC_SUBST([userunitdir], ['${prefix}/lib/systemd/user'])
AC_SUBST([sysusersdir], ['${prefix}/lib/sysusers.d'])

# EPOCHD_PROGRAM(variable, program, Debian package)
AC_DEFUN([EPOCHD_PROGRAM],
  [AC_PATH_PROG([$1], [$2])
   AS_IF([test -z "$$1"], [AC_MSG_ERROR([$2 is missing; on Debian it is in $3])])])
EPOCHD_PROGRAM([PROTOC], [protoc], [protobuf-compiler])
EPOCHD_PROGRAM([PROTOC_C], [protoc-gen-c], [protobuf-c-compiler])
EPOCHD_PROGRAM([PROTOC_NANOPB], [protoc-gen-nanopb], [nanopb])
EPOCHD_PROGRAM([LOWDOWN], [lowdown], [lowdown])
AC_ARG_VAR([PYTHON], [a Python with pytest, pytest-xdist, NumPy and protobuf, for the tests])
AC_PATH_PROG([PYTHON], [python3], [python3])

PKG_CHECK_MODULES([COMMON], [jansson >= 2.11 libssl >= 3.0 libcrypto libutf8proc >= 2.2])
PKG_CHECK_MODULES([CORE], [libprotobuf-c >= 1.3 libxxhash >= 0.8])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is missing; install uthash])])
PKG_CHECK_MODULES([CLIENT], [libxxhash >= 0.8])
PKG_CHECK_MODULES([DAEMON], [libacl expat zlib libuv >= 1.40 sqlite3 >= 3.20 inih >= 48 libsystemd libcurl >= 7.86
  libmicrohttpd >= 0.9.71])
# Looked up when the tests are linked, so that it can be installed after the rest is built.
AC_SUBST([CHECK_LIBS], ['`$(PKG_CONFIG) --libs check`'])
AM_CONDITIONAL([SANITIZERS], [test "$enable_sanitizers" = yes])

# nanopb has no pkg-config file.
AC_CHECK_LIB([protobuf-nanopb], [pb_decode], [AC_SUBST([NANOPB_LIBS], [-lprotobuf-nanopb])],
  [AC_MSG_ERROR([nanopb's library is missing; on Debian it is in libnanopb-dev])])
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
