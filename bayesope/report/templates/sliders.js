// Values and intervals for the sliders' mix, from the embedded draws of each intent's value.
(() => {
  "use strict";
  const data = JSON.parse(document.getElementById("draws").textContent);
  const all = (query) => [...document.querySelectorAll(query)];
  const sliders = all("#sliders input"), buttons = all("#what-if button");
  const rows = all("#answers tbody tr"); // the baseline's is last
  const [value, per] = [data.value, data.per].map((packed) => packed && unpack(packed));
  const page = String(data.mixes[0].shares); // tells this report from an earlier one in its place

  // `named` is a place in data.mixes, or null for the reader's own mix. While one slider is
  // `moved`, the others keep the proportions of `basis`, so that even 100% loses nothing.
  let state = history.state?.page === page ? history.state : named(0);

  function named(index) {
    return { page, named: index, shares: data.mixes[index].shares, moved: null, basis: null };
  }

  function move(moved, chosen) {
    const others = (shares) => shares.map((share, intent) => (intent === moved ? 0 : share));
    const sum = (shares) => shares.reduce((total, share) => total + share);
    const sources = [state.shares, data.mixes[0].shares, sliders.map(() => 1)];
    const basis = state.moved === moved ? state.basis : sources.map(others).find(sum);
    const scale = (1 - chosen) / sum(basis);
    const shares = basis.map((share, intent) => (intent === moved ? chosen : scale * share));
    return { page, named: null, shares, moved, basis };
  }

  // [policy][intent][draw]
  function unpack({ draws, low, step, steps }) {
    const bytes = new DataView(Uint8Array.from(atob(steps), (byte) => byte.charCodeAt(0)).buffer);
    let at = 0;
    return low.map((lows, policy) => lows.map((least, intent) => new Float64Array(draws).map(
      () => least + step[policy][intent] * bytes.getUint16(2 * at++, true),
    )));
  }

  // In a ratio, an intent counts by its share times its denominator.
  function onMix(policy) {
    return value[policy][0].map((_, draw) => {
      let total = 0, weights = 0;
      state.shares.forEach((share, intent) => {
        const weight = per ? share * per[policy][intent][draw] : share;
        total += weight * value[policy][intent][draw];
        weights += weight;
      });
      return total / weights;
    });
  }

  function interval(draws, widening, [least, most] = [-Infinity, Infinity]) {
    const sorted = draws.slice().sort(), tail = (1 - data.level) / 2;
    const ends = [0.5, tail, 1 - tail].map((probability) => {
      const at = probability * (sorted.length - 1), below = Math.floor(at);
      return sorted[below] + (at - below) * (sorted[Math.ceil(at)] - sorted[below]);
    });
    least = Math.min(least, sorted[0]);
    most = Math.max(most, sorted.at(-1));
    return ends.map((end) => Math.min(Math.max(ends[0] + widening * (end - ends[0]), least), most));
  }

  // As wording.span.
  function span(ends, signed) {
    const width = ends[2] - ends[1];
    const size = Math.min(width, Math.max(10 * Math.abs(ends[0]), width / 100));
    const decimals = Math.min(Math.max(1 - Math.floor(Math.log10(size)), 0), 20);
    const digits = width > 1e-9 * Math.abs(ends[0])
      ? { minimumFractionDigits: decimals, maximumFractionDigits: decimals }
      : { maximumSignificantDigits: 3 };
    const signDisplay = signed && ends.some(Boolean) ? "always" : "auto";
    const form = new Intl.NumberFormat("en-US", { ...digits, signDisplay });
    const [estimate, lower, upper] = ends.map(form.format);
    return `${estimate} [${lower}, ${upper}]`;
  }

  function chance(lift) {
    const signs = lift.reduce((sum, change) => sum + Math.sign(data.direction * change), 0);
    const probability = (1 + signs / lift.length) / 2;
    if (probability > 0.995) return ">99%";
    return probability < 0.005 ? "<1%" : `${Math.round(100 * probability)}%`;
  }

  function answers() {
    const values = rows.map((_, policy) => onMix(policy)), baseline = values.pop();
    const rivals = values.map((own) => {
      const lift = own.map((drawn, draw) => {
        const change = drawn - baseline[draw];
        return Math.abs(change) <= 1e-12 * Math.abs(drawn) ? 0 : change; // a tie, but for rounding
      });
      const worth = interval(own, data.widening, data.range ?? undefined);
      return [span(worth, false), span(interval(lift, data.widening), true), chance(lift)];
    });
    return [...rivals, [span(interval(baseline, 1), false), "-", "-"]];
  }

  // As `figure` in parts.html.
  function write(cell, text) {
    const [estimate, ends] = text.split(/ (?=\[)/);
    cell.textContent = estimate;
    if (ends) cell.append(" ", Object.assign(document.createElement("span"), { textContent: ends }));
  }

  function show(next) {
    state = next;
    const mix = data.mixes[state.named];
    sliders.forEach((slider, intent) => {
      slider.value = 100 * state.shares[intent];
      slider.nextElementSibling.textContent = `${(100 * state.shares[intent]).toFixed(1)}%`;
    });
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === state.named));
    document.getElementById("mix-name").textContent = mix ? mix.name : "Your own mix";
    (mix ? mix.rows : answers()).forEach((cells, policy) => {
      cells.forEach((text, column) => write(rows[policy].cells[1 + column], text));
    });
  }

  // The mix is kept with the page's place in the history, so Back and Reload return to it.
  const keep = () => history.replaceState(state, "");
  sliders.forEach((slider, intent) => {
    // The browser cancels a touch that turns out to scroll the page, and that must move nothing.
    let before = null, scrolled = false;
    slider.addEventListener("pointerdown", () => ([before, scrolled] = [state, false]));
    slider.addEventListener("keydown", () => (scrolled = false));
    slider.addEventListener("pointercancel", () => {
      scrolled = true;
      show(before ?? state);
    });
    slider.addEventListener("input", ({ isTrusted }) => {
      show(scrolled && isTrusted ? state : move(intent, slider.valueAsNumber / 100));
    });
    slider.addEventListener("change", keep);
  });
  buttons.forEach((button, index) => button.addEventListener("click", () => {
    show(named(index));
    keep();
  }));
  // A control that gets the focus comes out from under the answers, which stick to the top.
  all("#what-if")[0].addEventListener("focusin", ({ target }) => {
    const uncover = () => {
      const [own, over] = [target, all("#answers")[0]].map((each) => each.getBoundingClientRect());
      const isUnder = own.left < over.right && own.top < over.bottom && own.bottom > over.top;
      if (isUnder) scrollBy(0, own.top - over.bottom - 32);
    };
    uncover();
    requestAnimationFrame(uncover); // after any scrolling of the browser's own
  });
  addEventListener("hashchange", keep);
  addEventListener("pageshow", () => show(state));
  [...sliders, ...buttons].forEach((control) => (control.disabled = false));
})();
