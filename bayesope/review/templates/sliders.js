// Values and intervals for the sliders' mix, from the embedded draws of each intent's value.
(() => {
  "use strict";
  const data = JSON.parse(document.getElementById("draws").textContent);
  const bytes = Uint8Array.from(atob(data.steps), (character) => character.charCodeAt(0));
  const steps = new DataView(bytes.buffer); // (policy, intent, draw), 16 bits each
  const sliders = [...document.querySelectorAll("#sliders input")];
  let shares = [];

  function valueDraws(policy) {
    const value = new Float64Array(data.draws);
    shares.forEach((share, intent) => {
      const start = (policy * shares.length + intent) * data.draws;
      const low = data.low[policy][intent], step = data.step[policy][intent];
      for (let draw = 0; draw < data.draws; draw++) {
        value[draw] += share * (low + step * steps.getUint16(2 * (start + draw), true));
      }
    });
    return value;
  }

  function quantile(sorted, probability) {
    const at = probability * (sorted.length - 1), below = Math.floor(at);
    return sorted[below] + (at - below) * (sorted[Math.ceil(at)] - sorted[below]);
  }

  function span(draws, signed) {
    const sorted = draws.slice().sort(), tail = (1 - data.level) / 2;
    const ends = [0.5, tail, 1 - tail].map((probability) => quantile(sorted, probability));
    const width = ends[2] - ends[1];
    const decimals = width > 1e-100 ? Math.max(0, 1 - Math.floor(Math.log10(width))) : 2;
    const [estimate, lower, upper] = ends.map(
      (end) => (signed && end > 0 ? "+" : "") + end.toFixed(decimals),
    );
    return `${estimate} [${lower}, ${upper}]`;
  }

  function chance(lift) {
    const signs = lift.reduce((sum, change) => sum + Math.sign(data.direction * change), 0);
    const probability = (1 + signs / lift.length) / 2;
    if (probability > 0.995) return ">99%";
    return probability < 0.005 ? "<1%" : `${Math.round(100 * probability)}%`;
  }

  function show(mix) {
    shares = mix;
    sliders.forEach((slider, intent) => {
      slider.value = 100 * shares[intent];
      slider.nextElementSibling.textContent = `${(100 * shares[intent]).toFixed(1)}%`;
    });
    const baseline = valueDraws(data.baseline);
    for (const row of document.querySelectorAll("#answers tbody tr")) {
      const policy = Number(row.dataset.policy), value = valueDraws(policy);
      const lift = value.map((drawn, draw) => drawn - baseline[draw]);
      row.cells[1].textContent = span(value, false);
      row.cells[2].textContent = policy === data.baseline ? "-" : span(lift, true);
      row.cells[3].textContent = policy === data.baseline ? "-" : chance(lift);
    }
  }

  // The other intents keep their proportions, and fill what the moved one leaves.
  sliders.forEach((slider, moved) => slider.addEventListener("input", () => {
    const chosen = slider.valueAsNumber / 100;
    const rest = shares.reduce((sum, share, intent) => sum + (intent === moved ? 0 : share), 0);
    const part = (share) => (rest > 0 ? share / rest : 1 / (shares.length - 1));
    show(shares.map((share, intent) => (intent === moved ? chosen : (1 - chosen) * part(share))));
  }));
  for (const button of document.querySelectorAll("#mix button")) {
    button.addEventListener("click", () => show(data.mixes[button.dataset.mix]));
  }
  show(data.mixes.target);
})();
