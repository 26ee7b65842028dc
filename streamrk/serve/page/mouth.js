// A mouth whose pose is the blend of the 15 Oculus visemes' poses.

import { byId } from "./dom.js";

// Half the width, the gap between the lips, their thickness, the teeth that show, and the tongue's lift.
const POSES = {
  sil: [62, 0, 15, 0, 0],
  PP: [58, 0, 9, 0, 0],
  FF: [62, 10, 11, 14, 0],
  TH: [60, 24, 14, 8, 24],
  DD: [62, 26, 14, 10, 14],
  kk: [60, 36, 14, 9, 8],
  CH: [46, 28, 20, 13, 0],
  SS: [70, 18, 13, 9, 0],
  nn: [62, 28, 14, 8, 20],
  RR: [44, 24, 18, 7, 8],
  aa: [60, 72, 13, 11, 12],
  E: [68, 46, 13, 11, 10],
  ih: [74, 30, 12, 10, 6],
  oh: [40, 58, 18, 6, 8],
  ou: [26, 26, 23, 0, 0],
};
const EASE = 0.4; // of the way to each frame's pose

function outline(width, top, bottom, bow) {
  const upper = `C${-0.8 * width},${top * 0.6} ${-0.4 * width},${top - bow} 0,${top + bow / 2}`;
  const mirrored = `C${0.4 * width},${top - bow} ${0.8 * width},${top * 0.6} ${width},0`;
  return `M${-width},0${upper}${mirrored}C${0.75 * width},${bottom * 1.33} ${-0.75 * width},${bottom * 1.33} ${-width},0Z`;
}

export class Mouth {
  constructor(visemes) {
    Object.assign(this, { poses: visemes.map((name) => POSES[name]), pose: POSES.sil });
    byId("mouth").toggleAttribute("hidden", !visemes.length);
  }

  follow(weights) {
    this.pose = this.pose.map((value, part) => {
      const goal = weights.reduce((sum, weight, place) => sum + weight * this.poses[place][part], 0);
      return value + EASE * (goal - value);
    });
  }

  draw() {
    const [width, gap, lip, teeth, tongue] = this.pose;
    const [top, bottom] = [-0.35 * gap, 0.65 * gap];
    byId("lips").setAttribute("d", outline(width + 0.7 * lip, top - lip, bottom + 1.35 * lip, 9));
    byId("opening").setAttribute("d", outline(width, top, bottom, 1));
    byId("upper-teeth").setAttribute("y", top + teeth - 40);
    byId("lower-teeth").setAttribute("y", bottom - teeth + 0.12 * gap);
    byId("tongue").setAttribute("cy", bottom + 20 - tongue * (0.6 + gap / 70));
  }
}
