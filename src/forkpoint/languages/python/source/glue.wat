;; Drives CPython from inside WebAssembly, so that a whole step is one call from the host.
;;
;; The control block follows the stack. Beside the fields that `wasm/instance.py` describes, it holds:
;;
;;   32 the clock, in ns (i64)       40 the function that takes a step    44 what that last returned
;;   48 the random stream's state    64 when the latest blocking sleep ends, in ns (i64)
(module
  (import "python" "memory" (memory 0))
  (import "python" "initialize" (func $initialize))
  (import "python" "malloc" (func $malloc (param i32) (result i32)))
  (import "python" "free" (func $free (param i32)))
  (import "python" "strlen" (func $strlen (param i32) (result i32)))
  (import "python" "PyInitConfig_Create" (func $new_config (result i32)))
  (import "python" "PyInitConfig_SetInt" (func $set_number (param i32 i32 i64) (result i32)))
  (import "python" "PyInitConfig_SetStr" (func $set_text (param i32 i32 i32) (result i32)))
  (import "python" "PyInitConfig_SetStrList" (func $set_list (param i32 i32 i32 i32) (result i32)))
  (import "python" "Py_InitializeFromInitConfig" (func $start (param i32) (result i32)))
  (import "python" "PyThreadState_Get" (func $thread (result i32)))
  (import "python" "PyRun_SimpleStringFlags" (func $run (param i32 i32) (result i32)))
  (import "python" "PySys_GetObject" (func $sys_get (param i32) (result i32)))
  (import "python" "PySys_SetObject" (func $sys_set (param i32 i32) (result i32)))
  (import "python" "PyMemoryView_FromMemory" (func $new_view (param i32 i32 i32) (result i32)))
  (import "python" "PyBytes_FromStringAndSize" (func $new_bytes (param i32 i32) (result i32)))
  (import "python" "PyBytes_AsString" (func $bytes_address (param i32) (result i32)))
  (import "python" "PyBytes_Size" (func $bytes_length (param i32) (result i32)))
  (import "python" "PyObject_CallOneArg" (func $call (param i32 i32) (result i32)))
  (import "python" "PyGC_Collect" (func $collect (result i32)))
  (import "python" "Py_DecRef" (func $release (param i32)))

  (global $control i32 (i32.const 0x400000))
  (global $inbox i32 (i32.const 0x400080))

  ;; C strings for booting, which `initialize` puts after the inbox, 32 bytes apart.
  (global $names i32 (i32.const 0x408000))
  (data $names
    "home\00                           " "/\00                              " "module_search_paths\00            "
    "_control\00                       " "_step\00                          ")
  (func $name (param $index i32) (result i32) (i32.add (global.get $names) (i32.shl (local.get $index) (i32.const 5))))

  (func $input (result i32) (i32.load offset=8 (global.get $control)))
  (func $input_length (result i32) (i32.load offset=12 (global.get $control)))
  (func $require (param $status i32) (if (local.get $status) (then unreachable)))

  (func $finish (param $status i32)
    (i32.store offset=16 (global.get $control) (local.get $status))
    (i32.store offset=28 (global.get $control) (memory.size)))

  (func (export "initialize")
    (memory.init $names (global.get $names) (i32.const 0) (i32.const 160))
    (call $initialize)
    (call $finish (i32.const 0)))

  ;; Takes CPython through one phase of its start. The input is options, each a byte for its value and then its
  ;; name as a C string.
  (func (export "start")
    (local $config i32) (local $option i32)
    (local.set $config (call $new_config))
    (local.set $option (call $input))
    (loop $options
      (call $require
        (call $set_number (local.get $config) (i32.add (local.get $option) (i32.const 1)) (i64.load8_u (local.get $option))))
      (local.set $option
        (i32.add (local.get $option) (i32.add (call $strlen (i32.add (local.get $option) (i32.const 1))) (i32.const 2))))
      (br_if $options (i32.lt_u (local.get $option) (i32.add (call $input) (call $input_length)))))
    (call $require (call $set_text (local.get $config) (call $name (i32.const 0)) (call $name (i32.const 1))))
    (call $require (call $set_list (local.get $config) (call $name (i32.const 2)) (i32.const 0) (i32.const 0)))
    (call $require (call $start (local.get $config)))
    ;; CPython guesses at the size of the stack. A thread's state holds the address below which it raises
    ;; RecursionError at 712, and the one below which it gives up at 716.
    (i32.store offset=712 (call $thread) (i32.const 0x40000))
    (i32.store offset=716 (call $thread) (i32.const 0x10000))
    (call $finish (i32.const 0)))

  ;; The input is Python source, as a C string. It finds the control block and the inbox in `sys._control`, and
  ;; sets `sys._step` to a function from bytes to bytes, which from then on takes each step.
  (func (export "connect")
    (call $require
      (call $sys_set (call $name (i32.const 3)) (call $new_view (global.get $control) (i32.const 16512) (i32.const 0x200))))
    (call $require (call $run (call $input) (i32.const 0)))
    (i32.store offset=40 (global.get $control) (call $sys_get (call $name (i32.const 4))))
    (call $finish (i32.const 0)))

  (func (export "reserve")
    (i32.store offset=8 (global.get $control) (call $malloc (call $input_length)))
    (call $finish (i32.eqz (call $input))))

  ;; The only exception that the bridge lets out is MemoryError.
  (func (export "step")
    (local $now i64) (local $input i32) (local $output i32)
    (local.set $now (i64.mul (i64.load (global.get $control)) (i64.const 1000000)))
    (if (i64.gt_s (local.get $now) (i64.load offset=32 (global.get $control)))
      (then (i64.store offset=32 (global.get $control) (local.get $now))))
    (call $release (i32.load offset=44 (global.get $control)))
    (local.set $input (call $new_bytes (call $input) (call $input_length)))
    (if (i32.ne (call $input) (global.get $inbox)) (then (call $free (call $input))))
    (block $failed
      (br_if $failed (i32.eqz (local.get $input)))
      (local.set $output (call $call (i32.load offset=40 (global.get $control)) (local.get $input)))
      (br_if $failed (i32.eqz (local.get $output)))
      (call $release (local.get $input))
      (i32.store offset=44 (global.get $control) (local.get $output))
      (i32.store offset=20 (global.get $control) (call $bytes_address (local.get $output)))
      (i32.store offset=24 (global.get $control) (call $bytes_length (local.get $output)))
      (i32.store offset=84 (global.get $control) (i32.const 0))
      (return (call $finish (i32.const 0))))
    (call $finish (i32.const 1)))

  ;; Succeeds if a block as long as the input could be allocated.
  (func (export "probe")
    (local $block i32)
    (drop (call $collect))
    (local.set $block (call $malloc (call $input_length)))
    (call $free (local.get $block))
    (call $finish (i32.eqz (local.get $block)))))
