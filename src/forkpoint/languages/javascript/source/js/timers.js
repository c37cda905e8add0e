// Timers on the journal's clock. The host learns when the next is due, and takes a step then.
(host) => {
  const { now } = Date;
  const { apply } = Reflect;
  const { create, defineProperty } = Object;
  const { TypeError, queueMicrotask: enqueue } = globalThis;
  const MAX_DELAY = 2 ** 38;

  // A binary heap by (due, order). A cleared or refreshed timer stays in it until it reaches the top.
  let heap = create(null);
  let size = 0;
  let active = create(null);
  let count = 0;
  let lastId = 0;
  let lastOfEarlierScripts = 0;
  let lastOrder = 0;
  let cancel;

  const before = (x, y) => x.due < y.due || (x.due === y.due && x.order < y.order);

  function push(timer) {
    timer.order = ++lastOrder;
    let at = size++;
    for (let parent; at > 0 && before(timer, heap[(parent = (at - 1) >> 1)]); at = parent) heap[at] = heap[parent];
    heap[at] = timer;
  }

  function pop() {
    const last = heap[--size];
    delete heap[size];
    if (size === 0) return;
    let at = 0;
    for (let child; (child = 2 * at + 1) < size; at = child) {
      if (child + 1 < size && before(heap[child + 1], heap[child])) child++;
      if (!before(heap[child], last)) break;
      heap[at] = heap[child];
    }
    heap[at] = last;
  }

  function first() {
    while (active[heap[0].id] !== heap[0]) pop();
    return heap[0];
  }

  function check(callback) {
    if (typeof callback !== "function") throw new TypeError("The callback must be a function.");
  }

  // As in Node, a delay is at least 1 ms. Unlike in Node it may be years.
  function milliseconds(delay) {
    const number = +delay;
    return number > MAX_DELAY ? MAX_DELAY : number >= 1 ? number - (number % 1) : 1;
  }

  // What a script holds: Node's object, which converts to a browser's number. No timer keeps a script from replying,
  // so `unref` has nothing to change.
  class Timeout {
    #timer;
    #cleared = false;
    #referenced = true;
    constructor(timer) {
      this.#timer = timer;
    }
    ref() {
      this.#referenced = true;
      return this;
    }
    unref() {
      this.#referenced = false;
      return this;
    }
    hasRef() {
      return this.#referenced;
    }
    refresh() {
      if (!this.#cleared) this.#timer = schedule({ ...this.#timer });
      return this;
    }
    close() {
      cancel(this);
      return this;
    }
    [Symbol.toPrimitive]() {
      return this.#timer.id;
    }
    static {
      cancel = (handle) => {
        if (typeof handle !== "object" || handle === null) return clear(handle);
        if (!(#timer in handle)) return undefined;
        handle.#cleared = true;
        return clear(handle.#timer.id);
      };
    }
  }

  function schedule(timer) {
    timer.due = now() + timer.delay;
    if (active[timer.id] === undefined) count++;
    active[timer.id] = timer;
    push(timer);
    return timer;
  }

  function set(callback, delay, args, repeats) {
    check(callback);
    return new Timeout(schedule({ id: ++lastId, due: 0, order: 0, delay, callback, args, repeats }));
  }

  function clear(id) {
    if (active[id] === undefined) return;
    delete active[id];
    if (--count === 0) reset();
  }

  function reset() {
    heap = create(null);
    active = create(null);
    size = count = 0;
  }

  function guarded(callback, args) {
    try {
      apply(callback, undefined, args);
    } catch (error) {
      host.uncaught(error);
    }
  }

  const globals = {
    setTimeout: (callback, delay, ...args) => set(callback, milliseconds(delay), args, false),
    setInterval: (callback, delay, ...args) => set(callback, milliseconds(delay), args, true),
    setImmediate: (callback, ...args) => set(callback, 0, args, false),
    clearTimeout: (handle) => cancel(handle),
    clearInterval: (handle) => cancel(handle),
    clearImmediate: (handle) => cancel(handle),
    queueMicrotask(callback) {
      check(callback);
      enqueue(() => guarded(callback, []));
    },
  };
  for (const name in globals) {
    defineProperty(globalThis, name, { value: globals[name], writable: true, configurable: true });
  }

  return {
    count: () => count,
    nextDue: () => first().due,
    clear: reset,
    beginScript() {
      lastOfEarlierScripts = lastId;
    },
    // Returns how many of the running script's timers were still set.
    clearOwn() {
      const before = count;
      for (const id in active) if (+id > lastOfEarlierScripts) clear(id);
      return before - count;
    },
    fireNext() {
      if (count === 0) return false;
      const timer = first();
      const time = now();
      if (timer.due > time) return false;
      pop();
      if (timer.repeats) {
        timer.due = time + timer.delay;
        push(timer);
      } else {
        clear(timer.id);
      }
      guarded(timer.callback, timer.args);
      return true;
    },
  };
}
