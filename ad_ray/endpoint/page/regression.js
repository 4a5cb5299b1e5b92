// The page's text for a model that answers with a number.

const withShare = (share) => share.toLocaleString("en", { style: "percent" });

// As many decimals as make sense for numbers that are uncertain by about `error`.
const rounding = (error) => (value) => value.toFixed(error ? Math.max(0, 1 - Math.floor(Math.log10(error))) : 2);

export function describeInterval({ interval: [low, high], coverage }) {
  const shown = rounding((high - low) / 2);
  return `Plausibly from ${shown(low)} to ${shown(high)}. Such an interval holds the true value for about ` +
    `${withShare(coverage)} of people like those in training, and less often for those with extreme values.`;
}

// The card's rows: a name, and then a figure with any interval for a whole person and for one slice.
export function regressionScores(card) {
  const levels = [card.subject, card.slice];
  const inUnits = rounding(card.subject.mae);
  const scored = (name, key, shown) => [name, ...levels.map((one) => [shown(one[key]), one.intervals[key].map(shown).join(" to ")])];
  const beside = (name, baseline) => (baseline ? [[name, [inUnits(baseline.subject.mae)], [""]]] : []);
  return [
    scored("Mean absolute error", "mae", inUnits),
    ...beside("… of always answering the mean", card.baseline),
    ...beside("… of age alone", card.age_alone),
    scored("R²", "r2", (value) => value.toFixed(2)),
    ["True value within the interval", ...levels.map((one) => [withShare(one.coverage)])],
  ];
}
