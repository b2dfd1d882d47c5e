// The browser's own controls would cover the mouth, so each player gets a button, and a playhead across the tracks.
const slow = document.getElementById("slow");
const allPlayers = [...document.querySelectorAll("video, audio")];
document.documentElement.classList.add("scripted");
slow.onchange = () => allPlayers.forEach(player => player.playbackRate = slow.checked ? 0.5 : 1);

for (const card of document.querySelectorAll("article")) {
  const timelines = [...card.querySelectorAll("[data-seconds]")];
  card.querySelectorAll("video, audio").forEach((player, number) => {
    const button = card.querySelector(`.play[data-player="${number}"]`);
    const play = () => player.play().catch(() => {});  // a pause may come before it starts
    let pending;
    const follow = () => {
      for (const line of timelines) line.style.setProperty("--at", player.currentTime / line.dataset.seconds);
      cancelAnimationFrame(pending);
      if (!player.paused) pending = requestAnimationFrame(follow);
    };
    player.controls = false;
    player.onclick = button.onclick = () => player.paused ? play() : player.pause();
    player.onplay = () => {
      allPlayers.forEach(other => other !== player && other.pause());
      button.classList.add("playing");
      card.classList.add("started");
      follow();
    };
    player.onpause = () => button.classList.remove("playing");
    player.onseeked = follow;
    for (const line of timelines.filter(line => Number(line.dataset.player ?? 0) === number)) {
      line.onclick = event => {
        const box = line.getBoundingClientRect();
        player.currentTime = (event.clientX - box.left) / box.width * line.dataset.seconds;
        card.classList.add("started");
        if (player.tagName === "AUDIO") play();
      };
    }
  });
}
