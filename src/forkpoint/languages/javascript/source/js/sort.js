// Sorting with a comparison function, in the order that Node gives.
//
// Scripts often compare with `(a, b) => a.x < b.x ? -1 : 1`, which never returns 0. The engine's quicksort scrambles the
// ties of such a function. V8 only ever asks whether a later item goes before an earlier one, and any merge sort that
// asks the same question gets the same order. A function that contradicts itself, as `a.x - b.x` does when an `x` is
// missing, gets Node's order only from Node's very steps. Those are taken for arrays that V8 sorts without merging.
(host) => {
  const { Function, Math } = host.load("intrinsics");
  const { min } = Math;
  const RUN = 8;
  const SHORTEST_MERGED = 64;

  // A function like `(a, b) => a.x - b.x` does return 0 for a tie, so the engine's quicker sort gives the same order.
  const SUBTRACTION = /^\([^()]*\)\s*=>\s*[\w$.[\]]+\s*-\s*[\w$.[\]]+$/;
  const isSubtraction = (compare) => SUBTRACTION.test(Function.prototype.toString.call(compare));

  function insertionSort(items, start, end, compare) {
    for (let next = orderedRun(items, start, end, compare); next < end; next++) {
      const item = items[next];
      let low = start;
      for (let high = next; low < high; ) {
        const middle = (low + high) >> 1;
        if (compare(item, items[middle]) < 0) high = middle;
        else low = middle + 1;
      }
      for (let at = next; at > low; at--) items[at] = items[at - 1];
      items[low] = item;
    }
  }

  /** Finds where the first items stop rising, or stop falling, and turns falling ones round. */
  function orderedRun(items, start, end, compare) {
    if (end - start < 2) return end;
    const falls = compare(items[start + 1], items[start]) < 0;
    let next = start + 2;
    while (next < end && compare(items[next], items[next - 1]) < 0 === falls) next++;
    for (let low = start, high = next - 1; falls && low < high; low++, high--) {
      const item = items[low];
      items[low] = items[high];
      items[high] = item;
    }
    return next;
  }

  function merge(source, target, start, middle, end, compare) {
    let left = start;
    let right = middle;
    let at = start;
    if (right < end && compare(source[right], source[right - 1]) < 0) {
      let earlier = source[left];
      let later = source[right];
      for (;;) {
        if (compare(later, earlier) < 0) {
          target[at++] = later;
          if (++right === end) break;
          later = source[right];
        } else {
          target[at++] = earlier;
          if (++left === middle) break;
          earlier = source[left];
        }
      }
    }
    while (left < middle) target[at++] = source[left++];
    while (right < end) target[at++] = source[right++];
  }

  /** Sorts in place. As the standard says, undefined goes last and holes go after it. */
  function sort(array, compare, engineSort) {
    const { length } = array;
    if (length >= SHORTEST_MERGED && isSubtraction(compare)) return engineSort.call(array, compare);
    let items = [];
    let spare = [];
    let count = 0;
    let undefinedCount = 0;
    for (let index = 0; index < length; index++) {
      const item = array[index];
      if (item !== undefined) items[count++] = item;
      else if (index in array) undefinedCount++;
    }
    const run = count < SHORTEST_MERGED ? SHORTEST_MERGED : RUN;
    for (let start = 0; start < count; start += run) insertionSort(items, start, min(start + run, count), compare);
    for (let width = run; width < count; width *= 2) {
      for (let start = 0; start < count; start += 2 * width) {
        merge(items, spare, start, min(start + width, count), min(start + 2 * width, count), compare);
      }
      const merged = spare;
      spare = items;
      items = merged;
    }
    let index = 0;
    for (; index < count; index++) array[index] = items[index];
    for (; index < count + undefinedCount; index++) array[index] = undefined;
    for (; index < length; index++) delete array[index];
    return array;
  }

  return { sort };
}
