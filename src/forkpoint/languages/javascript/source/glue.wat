;; Drives the guest from inside WebAssembly, so that a whole step is one call from Python.
;;
;; Python and this module share a control block, which is the guest's first allocation. All state lives
;; there, so the guest's memory is the whole machine:
;;
;;    0 time in ms (i64)     8 input address      12 input length                       written by Python
;;   16 status              20 output address     24 output length     28 memory pages  read by Python
;;   32 clock in ns (i64)
;;   40 undefined           44 accept()           48 pump()            52 rejected()    handles
;;   56 two arguments       64 result             68 native result     72 rejected()'s result
;;   76 two borrowed handles                      84 how many bytes of output the inbox holds
;;   88 preparePattern()    92 a question for the host, in four fields: see $ask                    108 parseDate()
;;  128 the inbox, for inputs of up to 16 KiB, and then for a copy of the step's output
;;
;; Stored heaps hold this layout, and what this module allocates decides where a script runs out of
;; memory: it is part of the stored format.
(module
  (import "guest" "memory" (memory 0))
  (import "guest" "functions" (table $functions 612 funcref))
  (import "guest" "__stack_pointer" (global $stack (mut i32)))
  (import "guest" "call" (func $call (param i32 i64 i64 i64 i32 i32 i32) (result i64)))
  (import "guest" "regexp" (func $regexp (param i32 i64 i64) (result i64)))
  (import "env" "forwarded" (table $forwarded 3 funcref))
  (import "guest" "qjs_alloc" (func $alloc (param i32) (result i32)))
  (import "guest" "qjs_free" (func $free (param i32 i32)))
  (import "guest" "qjs_last_ptr" (func $last_ptr (result i32)))
  (import "guest" "qjs_last_len" (func $last_len (result i32)))
  (import "guest" "qjs_result_free" (func $result_free))
  (import "guest" "new_undefined" (func $new_undefined (result i32)))
  (import "guest" "new_number" (func $new_number (param i64) (result i32)))
  (import "guest" "new_string" (func $new_string (param i32 i32) (result i32)))
  (import "guest" "new_function" (func $new_function (param i32 i32) (result i32)))
  (import "guest" "free_value" (func $free_value (param i32)))
  (import "guest" "get_string" (func $get_string (param i32) (result i32)))
  (import "guest" "get_index" (func $get_index (param i32 i32 i32) (result i32)))
  (import "guest" "eval_code" (func $eval_code (param i32 i32 i32) (result i32)))
  (import "guest" "call_function" (func $call_function (param i32 i32 i32 i32 i32) (result i32)))
  (import "guest" "promise_state" (func $promise_state (param i32 i32) (result i32)))
  (import "guest" "promise_result" (func $promise_result (param i32 i32) (result i32)))
  (import "guest" "execute_pending_jobs" (func $execute_pending_jobs (result i32)))
  (import "guest" "run_gc" (func $run_gc))

  (global $control i32 (i32.const 1177312))
  (elem (table $forwarded) (i32.const 0) func $clock $environ_sizes $native)
  (elem (table $functions) (i32.const 609) func $track_rejection $call_on_second_stack $parse_date)
  (elem (table $functions) (i32.const 136) func $compile_regexp)

  (func $at (param $offset i32) (result i32) (i32.add (global.get $control) (local.get $offset)))
  (func $get (param $offset i32) (result i32) (i32.load (call $at (local.get $offset))))
  (func $set (param $offset i32) (param $value i32)
    (i32.store (call $at (local.get $offset)) (local.get $value)))

  ;; Status 0 is success. Anything else means that the guest could not allocate.
  (func $finish (param $status i32)
    (call $set (i32.const 16) (local.get $status))
    (call $set (i32.const 28) (memory.size)))

  ;; Each reading is a microsecond later than the one before, so that a busy wait on Date.now() ends.
  (func $clock (param $out i32) (result i32)
    (i64.store (local.get $out) (i64.load offset=32 (global.get $control)))
    (i64.store offset=32 (global.get $control) (i64.add (i64.load (local.get $out)) (i64.const 1000)))
    (i32.const 0))

  (func $environ_sizes (param $count i32) (param $bytes i32) (result i32)
    (i32.store (local.get $count) (i32.const 0))
    (i32.store (local.get $bytes) (i32.const 0))
    (i32.const 0))

  ;; What JavaScript cannot do for itself, chosen by the number of arguments:
  ;;   native(source)          evaluates built-in source, which stack traces can tell from a script's
  ;;   native(promise, _)      0 pending, 1 fulfilled, 2 rejected, or -1 if it is no promise
  ;;   native(promise, _, _)   the value or reason of a settled promise
  ;;   native(text, _, _, _)   copies output to the inbox, where it can be read if the step is stopped
  ;;   native(text, _, _, _, _)   the host's answer to a question, such as the rules of a time zone
  ;; Returning -1 throws.
  (func $native (param $count i32) (param $arguments i32) (result i32)
    (local $subject i32) (local $out i32)
    (local.set $subject (i32.load (local.get $arguments)))
    (local.set $out (call $at (i32.const 68)))
    (i32.store (local.get $out) (i32.const -1))
    (if (i32.eq (local.get $count) (i32.const 1))
      (then
        (if (call $get_string (local.get $subject)) (then (return (i32.const -1))))
        (if (call $eval_code (call $last_ptr) (call $last_len) (local.get $out))
          (then (return (i32.const -1))))
        (return (i32.load (local.get $out)))))
    (if (i32.eq (local.get $count) (i32.const 2))
      (then
        (drop (call $promise_state (local.get $subject) (local.get $out)))
        (return (call $new_number (i64.reinterpret_f64 (f64.convert_i32_s (i32.load (local.get $out))))))))
    (if (i32.eq (local.get $count) (i32.const 4))
      (then
        (if (i32.eqz (call $get_string (local.get $subject))) (then (call $copy_output)))
        (return (call $new_undefined))))
    (if (i32.eq (local.get $count) (i32.const 5))
      (then
        (if (call $get_string (local.get $subject)) (then unreachable))
        (return (call $ask (i32.const 16384)))))
    (drop (call $promise_result (local.get $subject) (local.get $out)))
    (i32.load (local.get $out)))

  ;; No import reaches Python, so the question is left in the control block. The host finds it when this slice of
  ;; fuel runs out, which is at the same instruction in every replay. If the answer is longer than the room for it,
  ;; the host gives only its length, and the question is asked again.
  (func $ask (param $room i32) (result i32)
    (local $block i32) (local $length i32) (local $answer i32)
    (local.set $block (call $alloc (local.get $room)))
    (if (i32.eqz (local.get $block)) (then unreachable))
    (call $finish (i32.const 0))
    (call $set (i32.const 96) (call $last_len))
    (call $set (i32.const 100) (local.get $block))
    (call $set (i32.const 104) (local.get $room))
    (call $set (i32.const 92) (call $last_ptr))
    (loop $wait (br_if $wait (i32.load offset=92 (global.get $control))))
    (local.set $length (call $get (i32.const 104)))
    (if (i32.gt_u (local.get $length) (local.get $room))
      (then
        (call $free (local.get $block) (local.get $room))
        (return (call $ask (local.get $length)))))
    (local.set $answer (call $new_string (local.get $block) (local.get $length)))
    (if (i32.eqz (local.get $answer)) (then unreachable))
    (call $free (local.get $block) (local.get $room))
    (local.get $answer))

  ;; Calls the function whose handle is at $slot, on JSValues and not handles. The high half of a JSValue is its
  ;; tag: 3 for undefined, 6 for an exception.
  (func $call_back (param $context i32) (param $slot i32) (param $count i32) (param $arguments i32) (result i64)
    (call $call
      (local.get $context) (i64.load (call $get (local.get $slot))) (i64.const 0x3_0000_0000) (i64.const 0x3_0000_0000)
      (local.get $count) (local.get $arguments) (i32.const 0)))

  (func $parse_date (param $context i32) (param i64 i32) (param $arguments i32) (result i64)
    (call $call_back (local.get $context) (i32.const 108) (i32.const 1) (local.get $arguments)))

  ;; Every regular expression is compiled from preparePattern(pattern, flags), and keeps its own source.
  (func $compile_regexp (param $context i32) (param $pattern i64) (param $flags i64) (result i64)
    (local $arguments i32) (local $handle i32)
    (local.set $arguments (i32.sub (global.get $stack) (i32.const 16)))
    (global.set $stack (local.get $arguments))
    (i64.store (local.get $arguments) (local.get $pattern))
    (i64.store offset=8 (local.get $arguments) (local.get $flags))
    (local.set $pattern (call $call_back (local.get $context) (i32.const 88) (i32.const 2) (local.get $arguments)))
    (global.set $stack (i32.add (local.get $arguments) (i32.const 16)))
    (if (i64.eq (local.get $pattern) (i64.const 0x6_0000_0000)) (then (return (local.get $pattern))))
    (call $regexp (local.get $context) (local.get $pattern) (local.get $flags))
    ;; A value can only be freed through a handle.
    (local.set $handle (call $new_undefined))
    (i64.store (local.get $handle) (local.get $pattern))
    (call $free_value (local.get $handle)))

  (func $copy_output
    (local $kept i32) (local $length i32)
    (local.set $kept (call $get (i32.const 84)))
    (local.set $length (i32.sub (i32.const 16384) (local.get $kept)))
    (if (i32.lt_u (call $last_len) (local.get $length)) (then (local.set $length (call $last_len))))
    (memory.copy (call $at (i32.add (i32.const 128) (local.get $kept))) (call $last_ptr) (local.get $length))
    (call $set (i32.const 84) (i32.add (local.get $kept) (local.get $length))))

  ;; The guest's stack is 1 MiB. A call that finds it nearly full runs on 1.5 MiB from the heap, so that
  ;; only deep recursion pays for more. There QuickJS checks for overflow itself, 256 KiB before the end:
  ;; a JSContext holds its JSRuntime at 16, and that holds the stack's limit at 136.
  (func $call_on_second_stack (param $context i32) (param i64 i64 i64 i32 i32 i32) (result i64)
    (local $first i32) (local $block i32) (local $runtime i32)
    (local.set $first (global.get $stack))
    (local.set $runtime (i32.load offset=16 (local.get $context)))
    (local.set $block (call $alloc (i32.const 0x180000)))
    (if (i32.eqz (local.get $block)) (then (drop (i32.load (i32.const -1)))))
    (i32.store offset=136 (local.get $runtime) (i32.add (local.get $block) (i32.const 0x40000)))
    (global.set $stack (i32.and (i32.add (local.get $block) (i32.const 0x180000)) (i32.const -16)))
    (call $call
      (local.get $context) (local.get 1) (local.get 2) (local.get 3) (local.get 4) (local.get 5) (local.get 6))
    (global.set $stack (local.get $first))
    (i32.store offset=136 (local.get $runtime) (i32.const 0))
    (call $free (local.get $block) (i32.const 0x180000)))

  ;; QuickJS calls this when a promise is rejected with no handler, and again if it gets one later.
  ;; It becomes rejected(promise, reason) or rejected(promise). A handle starts with its JSValue, so
  ;; the values are lent through two handles that are never freed.
  (func $track_rejection (param $context i32) (param $promise i64) (param $reason i64) (param $handled i32) (param i32)
    (i64.store (call $get (i32.const 76)) (local.get $promise))
    (i64.store (call $get (i32.const 80)) (local.get $reason))
    (if (i32.eqz (call $call_function
          (call $get (i32.const 52)) (call $get (i32.const 40)) (call $at (i32.const 76))
          (select (i32.const 1) (i32.const 2) (local.get $handled)) (call $at (i32.const 72))))
      (then (call $free_value (call $get (i32.const 72))))))

  ;; Calls the function whose handle is at $slot. Returns 0 and leaves a handle at 64, or else fails.
  (func $invoke (param $slot i32) (param $count i32) (result i32)
    (call $call_function
      (call $get (local.get $slot)) (call $get (i32.const 40)) (call $at (i32.const 56))
      (local.get $count) (call $at (i32.const 64))))

  ;; Makes the input the first argument, and frees the buffer that `reserve` made for it.
  (func $take_input
    (call $set (i32.const 56) (call $new_string (call $get (i32.const 8)) (call $get (i32.const 12))))
    (if (i32.ne (call $get (i32.const 8)) (call $at (i32.const 128)))
      (then (call $free (call $get (i32.const 8)) (call $get (i32.const 12))))))

  (func $keep (param $index i32) (param $slot i32)
    (if (call $get_index (call $get (i32.const 64)) (local.get $index) (call $at (local.get $slot)))
      (then unreachable)))

  (func (export "allocate_control")
    (if (i32.ne (call $alloc (i32.const 16512)) (global.get $control)) (then unreachable))
    (memory.fill (global.get $control) (i32.const 0) (i32.const 16512))
    (call $finish (i32.const 0)))

  ;; The input is source whose value is a function from `native` to [accept, pump, rejected, preparePattern,
  ;; parseDate].
  (func (export "boot")
    (call $set (i32.const 40) (call $new_undefined))
    (call $set (i32.const 76) (call $new_undefined))
    (call $set (i32.const 80) (call $new_undefined))
    (if (call $eval_code (call $get (i32.const 8)) (call $get (i32.const 12)) (call $at (i32.const 44)))
      (then unreachable))
    (call $set (i32.const 56) (call $new_function (call $get (i32.const 8)) (i32.const 1)))
    (if (call $invoke (i32.const 44) (i32.const 1)) (then unreachable))
    (call $keep (i32.const 0) (i32.const 44))
    (call $keep (i32.const 1) (i32.const 48))
    (call $keep (i32.const 2) (i32.const 52))
    (call $keep (i32.const 3) (i32.const 88))
    (call $keep (i32.const 4) (i32.const 108))
    ;; The guest does not export JS_SetHostPromiseRejectionTracker, so do what it does. A handle holds
    ;; its JSRuntime at 16, and that holds the tracker at 180.
    (i32.store offset=180 (i32.load offset=16 (call $get (i32.const 40))) (i32.const 609))
    (call $finish (i32.const 0)))

  (func (export "reserve")
    (call $set (i32.const 8) (call $alloc (call $get (i32.const 12))))
    (call $finish (i32.eqz (call $get (i32.const 8)))))

  ;; accept(input); then, until pump() returns a string, run every microtask and call it again.
  (func (export "step")
    (local $now i64) (local $unfinished i32)
    (local.set $now (i64.mul (i64.load (global.get $control)) (i64.const 1000000)))
    (if (i64.gt_s (local.get $now) (i64.load offset=32 (global.get $control)))
      (then (i64.store offset=32 (global.get $control) (local.get $now))))
    (call $result_free)
    (call $take_input)
    (block $failed
      (br_if $failed (i32.eqz (call $get (i32.const 56))))
      (br_if $failed (call $invoke (i32.const 44) (i32.const 1)))
      (call $free_value (call $get (i32.const 56)))
      (call $free_value (call $get (i32.const 64)))
      (loop $pump
        ;; One call runs at most 100,000 jobs.
        (loop $jobs (br_if $jobs (i32.ge_u (call $execute_pending_jobs) (i32.const 100000))))
        (br_if $failed (call $invoke (i32.const 48) (i32.const 0)))
        (local.set $unfinished (call $get_string (call $get (i32.const 64))))
        (call $free_value (call $get (i32.const 64)))
        (br_if $pump (local.get $unfinished)))
      (call $set (i32.const 84) (i32.const 0))
      (call $set (i32.const 20) (call $last_ptr))
      (call $set (i32.const 24) (call $last_len))
      (return (call $finish (i32.const 0))))
    (call $finish (i32.const 1)))

  ;; Succeeds if a block as long as the input could be allocated.
  (func (export "probe")
    (local $block i32)
    (call $run_gc)
    (local.set $block (call $alloc (call $get (i32.const 12))))
    (call $free (local.get $block) (call $get (i32.const 12)))
    (call $finish (i32.eqz (local.get $block)))))
