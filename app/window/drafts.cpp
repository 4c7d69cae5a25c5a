#include "app/window/drafts.h"

#include <QDir>
#include <QStandardPaths>
#include <QUuid>

namespace kvlens {
namespace {

constexpr QLatin1String kLockEnding(".lock");

QDir drafts_folder() {
  return QStandardPaths::writableLocation(QStandardPaths::GenericDataLocation) + "/kvlens/drafts";
}

std::unique_ptr<QLockFile> lock_for(const QString& name) {
  auto lock = std::make_unique<QLockFile>(drafts_folder().filePath(name + kLockEnding));
  lock->setStaleLockTime(0);  // however old, it holds while its process lives
  return lock;
}

}  // namespace

std::filesystem::path Drafts::file_of(const QLockFile& lock) {
  return lock.fileName().chopped(kLockEnding.size()).toStdString();
}

std::filesystem::path Drafts::own_file() {
  if (!own_) {
    drafts_folder().mkpath(".");
    // Drafts hold the person's text.
    QFile::setPermissions(drafts_folder().path(),
                          QFile::ReadOwner | QFile::WriteOwner | QFile::ExeOwner);
    own_ = lock_for(QUuid::createUuid().toString(QUuid::Id128) + ".kvstudy");
    own_->tryLock();
  }
  return file_of(*own_);
}

void Drafts::discard_own() {
  if (own_) QFile::remove(file_of(*own_));
  own_.reset();
}

bool Drafts::claim_orphan() {
  for (const QString& name : drafts_folder().entryList({"*.kvstudy"}, QDir::Files, QDir::Time)) {
    if (orphan_) break;
    if (auto lock = lock_for(name); lock->tryLock()) orphan_ = std::move(lock);
  }
  return orphan_ != nullptr;
}

void Drafts::adopt_orphan() {
  discard_own();
  own_ = std::move(orphan_);
}

}  // namespace kvlens
