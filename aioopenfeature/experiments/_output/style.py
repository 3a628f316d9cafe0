"""The page's style sheet. The custom property `--tone` carries an outcome's colour."""

STYLE = """
* { box-sizing: border-box; print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2024; background: white;
  max-width: 960px; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1rem; font-weight: 500; color: #565d66; margin: 0 0 .5rem }
h2 { font-size: 1.15rem; margin: 1.8rem 0 .4rem; break-after: avoid }
h3 { font-size: 1rem; margin: 1.1rem 0 .1rem; break-after: avoid }
p { margin: .3rem 0 }
ul { margin: .3rem 0; padding-left: 1.2rem }
small, .aside { color: #565d66; font-size: .85rem }
small { display: block }
.dates { display: inline-block }
.aside { break-after: avoid }
.better, .passed { --tone: #0b7a46; --tint: #e7f5ed }
.worse, .invalid { --tone: #b3261e; --tint: #fdecea }
.unclear, .risen, .untested, .withheld, .note { --tone: #5f6771; --tint: #f1f3f5 }
.caution { --tone: #8a5a00; --tint: #fff4d6 }
header { background: var(--tint); border-left: 6px solid var(--tone); border-radius: 4px;
  padding: .8rem 1rem }
.decision { font-size: 1.35rem; line-height: 1.25; font-weight: 700; color: var(--tone);
  margin: 0 0 .5rem }
.mark { color: var(--tone); background: var(--tint); border: 1px solid; border-radius: 1rem;
  padding: 0 .55rem; font-size: .85rem; font-weight: 600; white-space: nowrap;
  display: inline-block }
.alarm, .warning { padding: .6rem 1rem; border-radius: 4px; margin: .6rem 0; break-inside: avoid }
.alarm { background: #b3261e; color: white; font-weight: 600 }
.warning { background: #fff4d6 }
.row { display: grid; grid-template-columns: 1.25fr 1.25fr 1.3fr 220px; gap: .3rem 1rem;
  align-items: center; padding: .55rem 0; border-bottom: 1px solid #dfe2e6;
  font-variant-numeric: tabular-nums; break-inside: avoid }
.row > * { min-width: 0 }
.row strong { color: var(--tone) }
.interval { stroke: var(--tone) }
.check { display: grid; grid-template-columns: 6.5rem 12rem 1fr; gap: .1rem .6rem;
  padding: .35rem 0; border-bottom: 1px solid #dfe2e6; break-inside: avoid }
.plots { display: grid; grid-template-columns: 1fr 1fr; gap: .8rem 2rem }
figure { margin: 0; min-width: 0; break-inside: avoid }
figcaption { font-weight: 600 }
svg { width: 100%; display: block; overflow: visible }
svg text { font-size: 12px; fill: #565d66 }
.key { margin-right: 1.2rem }
.key svg { width: 26px; height: 10px; display: inline }
.grid { stroke: #dfe2e6 }
.zero { stroke: #1c2024 }
.band { opacity: .16 }
h3 small { display: inline; font-weight: 400; margin-left: .4rem }
.step { display: grid; grid-template-columns: 13.5rem 1fr 21rem; gap: .3rem 1rem;
  align-items: center; padding: .5rem 0; border-bottom: 1px solid #dfe2e6; break-inside: avoid }
.step > * { min-width: 0 }
.step p { margin: .15rem 0; font-variant-numeric: tabular-nums }
.step strong { color: var(--tone) }
.calendar { display: flex; justify-content: space-between; color: #565d66; font-size: .8rem }
.track { position: relative; height: 40px; background: #f1f3f5; border-radius: 3px }
.span { position: absolute; top: 0; bottom: 0; min-width: 4px; display: flex;
  flex-direction: column-reverse; background: #c4c9d0 }
.span i { display: block; min-height: 2px }
@media screen and (max-width: 720px) {
  .row { grid-template-columns: 1fr 1fr; align-items: start }
  .row > :first-child, .row > :last-child { grid-column: 1 / -1 }
  .row svg { max-width: 300px; margin: auto }
  .check { grid-template-columns: 6.5rem 1fr }
  .check > :last-child { grid-column: 1 / -1 }
  .plots, .step { grid-template-columns: 1fr }
  .step > :empty { display: none }
  .decision { font-size: 1.15rem }
}
@media print {
  body { font-size: 12px; margin: 0; max-width: none }
  small, .aside, .mark { font-size: 10.5px }
  .step { grid-template-columns: 1fr 1fr 1.2fr }
  .row { grid-template-columns: 1.2fr 1.2fr 1.4fr 170px }
}
"""
