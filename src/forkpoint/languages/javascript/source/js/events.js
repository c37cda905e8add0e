// Events, and the abort signals that are built on them. As in Node, there is no tree for an event to travel through.
(host) => {
  const { DOMException, Map, Set, String, Symbol, TypeError, performance, setTimeout } = host.load("intrinsics");
  const { showAs } = host.load("describe");

  const STOPPED = Symbol("stopped");
  const OURS = Symbol("ours");

  class Event {
    [STOPPED] = false;
    constructor(type, options) {
      if (type === undefined) throw new TypeError("An event needs a type.");
      this.type = String(type);
      this.target = this.currentTarget = null;
      this.bubbles = !!options?.bubbles;
      this.cancelable = !!options?.cancelable;
      this.defaultPrevented = false;
      this.timeStamp = performance.now();
    }
    preventDefault() {
      this.defaultPrevented = this.cancelable;
    }
    stopPropagation() {}
    stopImmediatePropagation() {
      this[STOPPED] = true;
    }
  }
  showAs(Event.prototype, ({ type, defaultPrevented, cancelable }) => ({ type, defaultPrevented, cancelable }));

  class CustomEvent extends Event {
    constructor(type, options) {
      super(type, options);
      this.detail = options?.detail ?? null;
    }
  }
  showAs(CustomEvent.prototype, ({ type, detail }) => ({ type, detail }));

  class EventTarget {
    // For each type, a map from a listener to its options.
    #listeners = new Map();

    addEventListener(type, listener, options) {
      if (listener === null || listener === undefined || options?.signal?.aborted) return;
      if (typeof listener !== "function" && typeof listener !== "object") {
        throw new TypeError("The listener must be a function.");
      }
      const listeners = this.#listeners.get(String(type)) ?? new Map();
      if (listeners.has(listener)) return;
      this.#listeners.set(String(type), listeners.set(listener, { once: options?.once }));
      options?.signal?.addEventListener("abort", () => listeners.delete(listener));
    }

    removeEventListener(type, listener) {
      this.#listeners.get(String(type))?.delete(listener);
    }

    dispatchEvent(event) {
      if (!(event instanceof Event)) throw new TypeError("dispatchEvent takes an Event, as in new Event(type).");
      const listeners = this.#listeners.get(event.type);
      event.target = event.currentTarget = this;
      for (const [listener, options] of [...(listeners ?? [])]) {
        if (event[STOPPED]) break;
        if (listeners.get(listener) !== options) continue;
        if (options.once) listeners.delete(listener);
        try {
          if (typeof listener === "function") listener.call(this, event);
          else listener.handleEvent(event);
        } catch (error) {
          host.uncaught(error);
        }
      }
      event.currentTarget = null;
      event[STOPPED] = false;
      return !event.defaultPrevented;
    }
  }

  let abort;

  class AbortSignal extends EventTarget {
    #aborted = false;
    #reason;
    #handler = null;
    #callHandler = (event) => this.#handler?.(event);
    #followers = new Set();

    constructor(key) {
      if (key !== OURS) throw new TypeError("Illegal constructor. Use new AbortController().signal.");
      super();
    }
    get aborted() {
      return this.#aborted;
    }
    get reason() {
      return this.#reason;
    }
    get onabort() {
      return this.#handler;
    }
    set onabort(handler) {
      this.#handler = handler;
      this.addEventListener("abort", this.#callHandler);
    }
    throwIfAborted() {
      if (this.#aborted) throw this.#reason;
    }

    static abort(reason) {
      return abort(new AbortSignal(OURS), reason);
    }
    static timeout(delay) {
      if (typeof delay !== "number") throw new TypeError("The delay must be a number of milliseconds.");
      const signal = new AbortSignal(OURS);
      setTimeout(() => abort(signal, new DOMException("The operation was aborted due to timeout", "TimeoutError")), delay);
      return signal;
    }
    static any(sources) {
      const signal = new AbortSignal(OURS);
      for (const source of sources) {
        if (source.#aborted) return abort(signal, source.#reason);
        source.#followers.add(signal);
      }
      return signal;
    }

    static {
      abort = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
        if (signal.#aborted) return signal;
        signal.#aborted = true;
        signal.#reason = reason;
        signal.dispatchEvent(new Event("abort"));
        for (const follower of signal.#followers) abort(follower, reason);
        signal.#followers.clear();
        return signal;
      };
    }
  }
  showAs(AbortSignal.prototype, ({ aborted }) => ({ aborted }));

  class AbortController {
    #signal = new AbortSignal(OURS);
    get signal() {
      return this.#signal;
    }
    abort(reason) {
      abort(this.#signal, reason);
    }
  }
  showAs(AbortController.prototype, ({ signal }) => ({ signal }));

  return { Event, CustomEvent, EventTarget, AbortController, AbortSignal };
}
