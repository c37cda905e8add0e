;; Everything that the guest imports. It has no files, environment, modules or entropy, and no import
;; reaches Python. The few that need the guest's memory go through a table, which glue.wat fills in
;; once the guest exists.
(module
  (table (export "forwarded") 3 3 funcref)

  (func (export "clock_time_get") (param i32 i64 i32) (result i32)
    (call_indirect (param i32) (result i32) (local.get 2) (i32.const 0)))
  (func (export "environ_sizes_get") (param i32 i32) (result i32)
    (call_indirect (param i32 i32) (result i32) (local.get 0) (local.get 1) (i32.const 1)))
  (func (export "host_call") (param i32 i32 i32 i32 i32) (result i32)
    (call_indirect (param i32 i32) (result i32) (local.get 3) (local.get 4) (i32.const 2)))

  (func (export "host_interrupt") (result i32) (i32.const 0))
  (func (export "host_module_normalize") (param i32 i32 i32 i32 i32) (result i32) (i32.const 0))
  (func (export "host_module_load") (param i32 i32 i32) (result i32) (i32.const 0))
  (func (export "random_get") (param i32 i32) (result i32) (i32.const 0))
  (func (export "environ_get") (param i32 i32) (result i32) (i32.const 0))
  (func (export "proc_exit") (param i32) unreachable)

  ;; 8 is EBADF.
  (func (export "fd_close") (param i32) (result i32) (i32.const 8))
  (func (export "fd_fdstat_get") (param i32 i32) (result i32) (i32.const 8))
  (func (export "fd_seek") (param i32 i64 i32 i32) (result i32) (i32.const 8))
  (func (export "fd_write") (param i32 i32 i32 i32) (result i32) (i32.const 8)))
