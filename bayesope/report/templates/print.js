// Folded tables are printed too. Newer browsers do this from report.css, without a script.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  const open = (state) => folded.forEach((details) => (details.open = state));
  open(true);
  addEventListener("afterprint", () => open(false), { once: true });
});
