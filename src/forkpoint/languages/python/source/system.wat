;; The operating system that CPython runs on: a clock and a random stream, both in the control block (see
;; glue.wat), and no files, environment, terminal or network. Nothing here reaches the host.
;;
;; An export with a space in its name is a function of WASI, and any other replaces one of libc.
(module
  (import "env" "memory" (memory 0))
  (import "env" "malloc" (func $malloc (param i32) (result i32)))
  (import "GOT.mem" "errno" (global $errno (mut i32)))
  (global $control i32 (i32.const 0x400000))

  (func (export "environment get-environment") (export "environment get-arguments")
        (export "preopens get-directories") (param $empty_list i32)
    (i64.store (local.get $empty_list) (i64.const 0)))

  (func (export "terminal-stdin get-terminal-stdin") (export "terminal-stdout get-terminal-stdout")
        (export "terminal-stderr get-terminal-stderr") (param $none i32)
    (i32.store8 (local.get $none) (i32.const 0)))

  ;; Each reading is a microsecond later than the one before, so that a busy wait ends.
  (func $now (export "monotonic-clock now") (result i64)
    (i64.store offset=32 (global.get $control)
      (i64.add (i64.load offset=32 (global.get $control)) (i64.const 1000)))
    (i64.load offset=32 (global.get $control)))

  (func (export "monotonic-clock resolution") (result i64) (i64.const 1000))

  (func $split_time (param $out i32) (param $nanoseconds i64)
    (i64.store (local.get $out) (i64.div_u (local.get $nanoseconds) (i64.const 1000000000)))
    (i64.store32 offset=8 (local.get $out) (i64.rem_u (local.get $nanoseconds) (i64.const 1000000000))))

  (func (export "wall-clock now") (param $out i32) (call $split_time (local.get $out) (call $now)))
  (func (export "wall-clock resolution") (param $out i32) (call $split_time (local.get $out) (i64.const 1000)))

  ;; A script's `print` does not come this way. What C writes to a standard stream, such as a fatal error, is
  ;; added to the inbox, where the host finds it only if the step fails.
  (func (export "stdin get-stdin") (export "stdout get-stdout") (export "stderr get-stderr") (result i32)
    (i32.const 1))
  (func (export "streams [method]output-stream.subscribe") (param i32) (result i32) (i32.const 1))
  (func (export "poll [method]pollable.block") (param i32))
  (func (export "streams [method]output-stream.blocking-flush") (param i32) (param $out i32)
    (i32.store8 (local.get $out) (i32.const 0)))
  (func (export "streams [method]output-stream.check-write") (param i32) (param $out i32)
    (i32.store8 (local.get $out) (i32.const 0))
    (i64.store offset=8 (local.get $out) (i64.const 4096)))
  (func (export "streams [method]output-stream.write") (param i32) (param $text i32) (param $length i32) (param $out i32)
    (local $kept i32)
    (i32.store8 (local.get $out) (i32.const 0))
    (local.set $kept (i32.load offset=84 (global.get $control)))
    (br_if 0 (i32.ge_u (i32.add (local.get $kept) (local.get $length)) (i32.const 16384)))
    (memory.copy
      (i32.add (i32.add (global.get $control) (i32.const 128)) (local.get $kept)) (local.get $text) (local.get $length))
    (i32.store offset=84 (global.get $control) (i32.add (local.get $kept) (local.get $length))))

  ;; The generator xoshiro128**, on the four words at 48.
  (func $random (result i32)
    (local $a i32) (local $b i32) (local $c i32) (local $d i32)
    (local.set $a (i32.load offset=48 (global.get $control)))
    (local.set $b (i32.load offset=52 (global.get $control)))
    (local.set $c (i32.xor (i32.load offset=56 (global.get $control)) (local.get $a)))
    (local.set $d (i32.xor (i32.load offset=60 (global.get $control)) (local.get $b)))
    (i32.store offset=48 (global.get $control) (i32.xor (local.get $a) (local.get $d)))
    (i32.store offset=52 (global.get $control) (i32.xor (local.get $b) (local.get $c)))
    (i32.store offset=56 (global.get $control) (i32.xor (local.get $c) (i32.shl (local.get $b) (i32.const 9))))
    (i32.store offset=60 (global.get $control) (i32.rotl (local.get $d) (i32.const 11)))
    (i32.mul (i32.rotl (i32.mul (local.get $b) (i32.const 5)) (i32.const 7)) (i32.const 9)))

  (func $entropy (export "getentropy") (param $out i32) (param $left i32) (result i32)
    (block $filled
      (loop $fill
        (br_if $filled (i32.eqz (local.get $left)))
        (local.set $left (i32.sub (local.get $left) (i32.const 1)))
        (i32.store8 (i32.add (local.get $out) (local.get $left)) (i32.shr_u (call $random) (i32.const 24)))
        (br $fill)))
    (i32.const 0))

  (func (export "random get-random-bytes") (param $length i64) (param $out i32)
    (i32.store (local.get $out) (call $malloc (i32.wrap_i64 (local.get $length))))
    (i64.store32 offset=4 (local.get $out) (local.get $length))
    (if (i32.eqz (i32.load (local.get $out))) (then unreachable))
    (drop (call $entropy (i32.load (local.get $out)) (i32.wrap_i64 (local.get $length)))))

  ;; These fail with ENOTSUP, which a script can catch, where libc would trap.
  (func $unsupported (result i32) (i32.store (global.get $errno) (i32.const 58)) (i32.const -1))
  (func (export "poll") (export "socket") (param i32 i32 i32) (result i32) (call $unsupported))
  (func (export "read") (param i32 i32 i32) (result i32) (call $unsupported))
  (func (export "select") (param i32 i32 i32 i32 i32) (result i32) (call $unsupported))
  ;; -11 is EAI_SYSTEM, which says to look at errno.
  (func (export "getaddrinfo") (param i32 i32 i32 i32) (result i32) (drop (call $unsupported)) (i32.const -11))

  ;; A timed wait, as for a lock, has no other thread to end it. It moves the clock, and times out.
  (func (export "pthread_cond_timedwait") (param i32 i32) (param $until i32) (result i32)
    (local $end i64)
    (local.set $end
      (i64.add
        (i64.mul (i64.load (local.get $until)) (i64.const 1000000000)) (i64.load32_u offset=8 (local.get $until))))
    (if (i64.gt_s (local.get $end) (i64.load offset=32 (global.get $control)))
      (then
        (i64.store offset=32 (global.get $control) (local.get $end))
        (i64.store offset=64 (global.get $control) (local.get $end))))
    (i32.const 73))

  (func (export "dlopen") (export "dlsym") (param i32 i32) (result i32) (i32.const 0))
  (func (export "dlerror") (result i32) (i32.const 0)))
