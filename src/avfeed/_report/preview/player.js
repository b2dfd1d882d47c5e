// The browser's own controls would cover the mouth, so each card gets a button, and a playhead across its tracks.
const slow = document.getElementById("slow");
const players = [...document.querySelectorAll("video, audio")];
document.documentElement.classList.add("scripted");
slow.onchange = () => players.forEach(player => player.playbackRate = slow.checked ? 0.5 : 1);

for (const player of players) {
  const card = player.closest("article");
  const timelines = [...card.querySelectorAll("[data-seconds]")];
  const play = () => player.play().catch(() => {});  // a pause may come before it starts
  let pending;
  const follow = () => {
    for (const line of timelines) line.style.setProperty("--at", player.currentTime / line.dataset.seconds);
    cancelAnimationFrame(pending);
    if (!player.paused) pending = requestAnimationFrame(follow);
  };
  player.controls = false;
  player.onclick = card.querySelector(".play").onclick = () => player.paused ? play() : player.pause();
  player.onplay = () => {
    players.forEach(other => other !== player && other.pause());
    card.classList.add("playing", "started");
    follow();
  };
  player.onpause = () => card.classList.remove("playing");
  player.onseeked = follow;
  for (const line of timelines) {
    line.onclick = event => {
      const box = line.getBoundingClientRect();
      player.currentTime = (event.clientX - box.left) / box.width * line.dataset.seconds;
      card.classList.add("started");
      if (player.tagName === "AUDIO") play();
    };
  }
}
